$(call python_program,bin/bbforward,bbforward.cli,app/bbforward/bbforward app/bbctl/bbctl)
