$(call library,cluster,*.c)
$(call library,etcd,etcd/*.c,-lcurl -ljson-c -lsodium)
