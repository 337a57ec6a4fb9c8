$(call python_program,bin/bbslurm,bbslurm,$(BBCTL_PACKAGES),$(HERE)/bbslurm.py)
$(call data_files,share/bbtarget/slurm,*.lua)
