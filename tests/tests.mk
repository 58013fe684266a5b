# Test programs, and the Python environments that drive them.

# Each tests/unit/test_NAME.c is a cmocka program; the other files there are shared by them.
UNITS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_*.c))
UNIT_SHARED := $(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c))

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.c.o $(UNIT_SHARED:%=$(BUILD)/obj/%.o) \
		$(BUILD)/obj/libcommon.a
	@mkdir -p $(@D)
	$(COMPILE) $(LTO) $(LDFLAGS) $^ -lcmocka $(TOOL_LIBS) -o $@

.PHONY: test-unit
test-unit: $(UNITS)
	@set -e; for unit in $^; do $$unit; done

# Each tests/programs/NAME.c is linked to the driver, unless its own rule says otherwise.
PROGRAMS := $(patsubst tests/programs/%.c,$(BUILD)/programs/%,$(wildcard tests/programs/*.c))
LINK_DRIVER = -L$(BUILD)/sim -l:libcuda.so.1

$(BUILD)/programs/%: tests/programs/%.c | $(BUILD)/sim/libcuda.so.1
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP $(LDFLAGS) $< $(LINK_DRIVER) -ldl -o $@

include tests/stacks.mk

.SECONDARY:
-include $(wildcard $(BUILD)/obj/tests/*/*.d $(BUILD)/programs/*.d)
