"""A correct CUDA program made of random steps, which prints every code and byte that it sees.

Each block belongs to one stream at a time, and work on it is left pending there. Addresses are
never printed, since they are the one thing that may differ.
"""

import random

from driver import *


class Block:
    def __init__(self, address, size, device, stream, pooled):
        self.address, self.size, self.device = address, size, device
        self.stream, self.pooled = stream, pooled
        self.last = address + size - 4


class Program:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        cu.cuInit(0)
        self.devices = range(min(out(cu.cuDeviceGetCount), 2))
        self.contexts, self.streams, self.blocks = {}, {}, []
        self.capture = None
        self.other = Process()
        self.other("start()")
        for device in self.devices:
            self.open(device)

    def run(self):
        steps = [self.allocate] * 9 + [self.free] * 7 + [self.write] * 4 + [self.check] * 3
        steps += [self.hand_over, self.copy, self.query, self.misuse, self.toggle_capture]
        rare = [self.toggle_peer, self.share, self.reset, self.tune_pool, self.race, self.wait]
        for _ in range(700):
            step = self.chance.choice(rare if self.chance.random() < 0.08 else steps)
            block = self.chance.choice(self.blocks) if self.blocks else None
            step = step if block else self.allocate
            cu.cuCtxSetCurrent(self.contexts[self.chance.choice(self.devices)])
            if self.capture and step in rare:
                self.toggle_capture(block)
            if self.chance.random() < 0.2 and step != self.toggle_capture:
                print(step.__name__, on_thread(step, block))
            else:
                print(step.__name__, step(block))
        print([self.check(block) for block in self.blocks])

    def open(self, device):
        self.contexts[device] = start(device)
        self.streams[device] = [new_stream() for _ in range(4)]

    def enter(self, device):
        cu.cuCtxSetCurrent(self.contexts[device])

    def allocate(self, _):
        device, pooled = self.chance.choice(self.devices), self.chance.random() < 0.5
        size = 4 * int(2 ** self.chance.uniform(0, 24))
        stream = self.chance.choice(self.streams[device][:3])
        self.enter(device)
        address = out(cu.cuMemAllocAsync, size, stream) if pooled else alloc(size)
        self.blocks.append(Block(address, size, device, stream, pooled))
        return self.write(self.blocks[-1])

    def write(self, block):
        self.enter(block.device)
        word = self.chance.getrandbits(32)
        return [
            code.cuMemsetD32Async(at, word, 1, block.stream) for at in (block.address, block.last)
        ]

    def check(self, block):
        self.enter(block.device)
        cu.cuStreamSynchronize(block.stream)
        return read(block.address), read(block.last)

    def free(self, block):
        self.blocks.remove(block)
        self.write(block)
        if self.chance.random() < 0.5:
            return code.cuMemFreeAsync(block.address, block.stream)
        if block.pooled:
            cu.cuStreamSynchronize(block.stream)
        self.enter(self.chance.choice(self.devices))
        return code.cuMemFree_v2(block.address)

    def hand_over(self, block):
        self.enter(block.device)
        event, stream = out(cu.cuEventCreate, 2), self.chance.choice(self.streams[block.device][:3])
        cu.cuEventRecord(event, block.stream)
        block.stream = stream
        return code.cuStreamWaitEvent(stream, event, 0), code.cuEventDestroy_v2(event)

    def copy(self, block):
        source = self.chance.choice(self.blocks)
        if source.device != block.device and (source.pooled or block.pooled):
            return None
        self.check(source), self.check(block)
        return code.cuMemcpyAsync(block.address, source.last, 4, block.stream), self.check(block)

    def query(self, block):
        self.enter(block.device)
        names = {block.address: "base", block.last: "last", self.contexts[block.device]: "context"}
        names[out(cu.cuDeviceGetDefaultMemPool, block.device)] = "pool"
        answers = [attribute(which, block.last) for which in (1, 2, 3, 6, 8, 9, 10, 11, 12, 14, 17)]
        changed = code.cuPointerSetAttribute(ints(self.chance.randrange(2)), 6, block.address)
        return [(result, names.get(value, value)) for result, value in answers], changed

    def misuse(self, block):
        calls = [
            lambda: code.cuMemFree_v2(block.address + 1),
            lambda: code.cuMemFreeAsync(block.address + 1, block.stream),
            lambda: code.cuMemAllocAsync(words(0), 2**50, block.stream),
            lambda: code.cuMemAllocAsync(None, 1, block.stream),
            lambda: code.cuMemRetainAllocationHandle(words(0), block.address),
            lambda: code.cuIpcCloseMemHandle(block.address),
            lambda: try_alloc(0),
            lambda: try_alloc(2**50),
        ]
        return self.chance.choice(calls)()

    def toggle_capture(self, block):
        """The capture allocates memory of its own, and must survive whatever goes on beside it."""
        if not self.capture:
            self.enter(block.device)
            self.capture = self.streams[block.device][3]
            cu.cuStreamBeginCapture_v2(self.capture, RELAXED)
            scratch = out(cu.cuMemAllocAsync, MIB, self.capture)
            return code.cuMemFreeAsync(block.address, self.capture), code.cuMemFreeAsync(
                scratch, self.capture
            )
        stream, self.capture = self.capture, None
        graph = out(cu.cuGraphInstantiateWithFlags, last_out(cu.cuStreamEndCapture, stream), 0)
        return code.cuGraphLaunch(graph, stream), code.cuStreamSynchronize(stream)

    def toggle_peer(self, block):
        owner = self.contexts[block.device]
        enabled = code.cuCtxEnablePeerAccess(owner, 0)
        return enabled, attribute(16, block.address), enabled and code.cuCtxDisablePeerAccess(owner)

    def share(self, block):
        self.check(block)
        if block.pooled:
            return code.cuIpcGetMemHandle(byref(Handle()), block.address)
        result, there = self.other(f"open_handle({export(block.last)})")
        return result, self.other(
            f"read({there + block.size - 4}), code.cuIpcCloseMemHandle({there})"
        )

    def reset(self, block):
        """Pool memory outlives the context, and keeps its bytes."""
        device = block.device
        self.enter(device)
        cu.cuCtxSynchronize()
        result = code.cuDevicePrimaryCtxReset_v2(device)
        self.open(device)
        self.blocks = [one for one in self.blocks if one.pooled or one.device != device]
        for one in self.blocks:
            one.stream = self.streams[device][0] if one.device == device else one.stream
        return result

    def tune_pool(self, block):
        pool, used = out(cu.cuDeviceGetDefaultMemPool, block.device), words(0)
        cu.cuMemPoolSetAttribute(pool, 4, words(self.chance.choice([0, 64 * MIB, 2**64 - 1])))
        cu.cuMemPoolSetAttribute(pool, self.chance.randint(1, 3), ints(self.chance.randrange(2)))
        cu.cuMemPoolGetAttribute(pool, 7, used)
        return code.cuMemPoolTrimTo(pool, 0), used[0]

    def wait(self, _):
        return code.cuCtxSynchronize()

    def race(self, block):
        """Threads that run at once, each with blocks and a stream of its own."""
        seen = [[] for _ in range(4)]

        def churn(index):
            self.enter(block.device)
            stream = new_stream()
            for word in range(20):
                size = 4 << word
                address = out(cu.cuMemAllocAsync, size, stream) if index % 2 else alloc(size)
                cu.cuMemsetD32Async(address, index << 8 | word, 1, stream)
                cu.cuStreamSynchronize(stream)
                seen[index].append(read(address))
                cu.cuMemsetD32Async(address, 0xBAD, 1, stream)
                cu.cuMemFreeAsync(address, stream) if index else free(address)
            cu.cuStreamDestroy_v2(stream)

        threads = [threading.Thread(target=churn, args=[index]) for index in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return seen
