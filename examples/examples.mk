$(BUILD)/examples/demo: examples/demo.c | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) -O0 -g $< $(LINK_DRIVER) -o $@

.PHONY: demo
demo: all sim $(BUILD)/examples/demo
	@echo; echo "On $(if $(HAS_GPU),$(HAS_GPU),the simulated GPU (this machine has no real one)):"
	@rm -rf $(BUILD)/demo
	GPUCAP_LIMIT=4G GPUCAP_DIR=$(BUILD)/demo LD_PRELOAD=$(BUILD)/libgpucap.so \
		$(if $(HAS_GPU),,$(BUILD)/sim/run )$(BUILD)/examples/demo 2>&1 | cat
	@echo
	$(BUILD)/gpucap report $(BUILD)/demo
