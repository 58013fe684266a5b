"""What PyTorch's viewer takes for granted in a snapshot of one device."""


def live_blocks(snapshot):
    """Sizes by address, at the end."""
    live = {}
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            address += block["size"]
            if block["state"] == "active_allocated":
                live[block["address"]] = block["size"]
        assert address == segment["address"] + segment["total_size"]
    return live


def undo(snapshot):
    """Takes back each event, as the viewer does, and returns the blocks live before them all."""
    live = live_blocks(snapshot)
    segments = {segment["address"]: segment["total_size"] for segment in snapshot["segments"]}
    for event in reversed(snapshot["device_traces"][0]):
        action, address, size = event["action"], event.get("addr"), event["size"]
        if action == "alloc":
            assert live.pop(address) == size
        elif action == "free_completed":
            assert address not in live
            assert any(0 <= address - base <= room - size for base, room in segments.items())
            live[address] = size
        elif action == "segment_alloc":
            assert segments.pop(address) == size
            assert not [block for block in live if 0 <= block - address < size]
        elif action == "segment_free":
            segments[address] = size
    return live
