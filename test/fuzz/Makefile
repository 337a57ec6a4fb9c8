$(call fuzzer,wire,wire.c,proto util,-max_len=40000)
$(call fuzzer,log,log.c,bbfs util,-max_len=32 -len_control=0)
$(call fuzzer,text,text.c,fairshare util,-max_len=2048 -dict=$(HERE)/text.dict)
$(call fuzzer,cluster,cluster.c,cluster_file proto util,-max_len=2048 -dict=$(HERE)/cluster.dict)
