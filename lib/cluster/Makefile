$(call library,cluster_file,fields.c file.c ledger.c)
$(call library,etcd,etcd/*.c,-lcurl -ljson-c -lsodium)
$(call library,cluster,call.c capability.c gauge.c inbox.c job.c join.c members.c stats.c \
	entries/*.c membership/*.c relay/*.c settings/*.c transport/*.c,-ljson-c -lsodium -lm)
