BBCTL_PACKAGES := $(HERE)/bbctl $(HERE)/bbctl/commands $(HERE)/bbctl/watch

$(call python_program,bin/bbctl,bbctl.cli,$(BBCTL_PACKAGES))
$(call data_files,share/bbtarget,grafana.json)
