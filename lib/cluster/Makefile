$(call library,cluster_file,fields.c file.c ledger.c)
$(call library,etcd,etcd/*.c,-lcurl -ljson-c -lsodium)
$(call library,cluster,call.c capability.c errand.c fence.c gauge.c join.c key.c members.c record.c settings.c \
	start_values.c stats.c membership/*.c,-lm)
