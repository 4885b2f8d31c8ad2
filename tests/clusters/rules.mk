# The workflow tools that Debian lacks. They are kept, since installing them takes a minute.
TOOLS_FOLDER ?= /var/cache/pilotfs-tests/workflow-tools
export TOOLS_FOLDER

$(TOOLS_FOLDER)/installed:
	@command -v micromamba >/dev/null || { \
	    echo "The tests of submitit and dask-jobqueue need micromamba, to install them from conda-forge." \
	        "Install it, or set TOOLS_FOLDER to a Python environment that has both and a file 'installed'." >&2; \
	    exit 1; }
	@echo 'Installing submitit and dask-jobqueue into $(@D)'
	@rm -rf '$(@D)'
	@micromamba create -q -y -p '$(@D)' --override-channels -c conda-forge submitit=1.5 dask-jobqueue=0.9
	@touch '$@'
