$(BUILD)/bench/libloops.so: bench/loops.c | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) -shared -fPIC $< $(LINK_DRIVER) -o $@

# Asked only when the rule runs, and without importing PyTorch.
TORCH = $(shell $(TORCH_PYTHON) -c \
	'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')

$(BUILD)/bench/libtorch_allocator.so: bench/torch_allocator.cpp | $(CUDA_RUNTIME_H) $(NEEDS_TORCH)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O2 -shared -fPIC -DC10_CUDA_NO_CMAKE_CONFIGURE_FILE -isystem $(TORCH)/include \
		$(CUDA_INCLUDES) -isystem $(TORCH)/../nvidia/cu13/include $< \
		-L$(TORCH)/lib -Wl,-rpath,$(abspath $(TORCH))/lib -lc10_cuda -lc10 -o $@

# HAMI is the path of HAMi-core's libvgpu.so; ROWS picks some of the rows by name.
.PHONY: bench
bench: all sim $(BUILD)/bench/libloops.so $(BUILD)/bench/libtorch_allocator.so
	BUILD=$(BUILD) $(TORCH_PYTHON) bench/run.py $(if $(HAS_GPU),--gpu) $(if $(HAMI),--hami $(HAMI)) $(ROWS)
