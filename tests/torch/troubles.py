"""Jobs on real models that go wrong in ways unlike the examples.

`troubles.py FOLDER NAME...` runs each in a forked child, so that PyTorch is imported once, with its
trace in FOLDER/NAME. A line that the verdict should name is marked with the name of its job.
"""

import contextlib
import ctypes
import os
import random
import signal
import sys
from collections import deque

import models
import torch

MIB = 2**20
JOBS = {}


def job(limit):
    def register(function):
        JOBS[function.__name__] = function, limit
        return function

    return register


def on_gpu(family, **shape):
    with torch.device("meta"):
        model = family(**shape)
    return model.to_empty(device="cuda")


def batch_of(size, length):
    return {name: tensor.cuda() for name, tensor in models.tokens(size, length).items()}


def trainer(family=models.gpt2, **shape):
    model = on_gpu(family, **shape)
    optimizer = torch.optim.AdamW(model.parameters())
    return model, lambda size, length: models.train_step(
        model, optimizer, models.tokens(size, length)
    )


@job("2G")
def weights_too_big():
    on_gpu(models.llama, width=2048, layers=24)


@job("2G")
def activations_too_big():
    trainer(models.llama, width=512, layers=24)[1](16, 512)


@job("2G")
def optimizer_too_big():
    trainer(width=1024, layers=10)[1](1, 64)


@job("2G")
def second_step_too_big():
    _, step = trainer(models.bert, width=768, layers=8)
    for _ in range(3):
        step(8, 512)


@job("2G")
def images_too_big():
    model = on_gpu(models.resnet, width=512, layers=12)
    models.train_step(model, torch.optim.SGD(model.parameters()), models.images(48, 224))


@job("2G")
def killed_after_its_error():
    with contextlib.suppress(torch.OutOfMemoryError):
        activations_too_big()
    os.kill(os.getpid(), signal.SIGKILL)


@job("2G")
def batch_size_search():
    model, step = trainer(width=512, layers=6)
    for size in (256, 64, 16, 4):
        with contextlib.suppress(torch.OutOfMemoryError):
            for _ in range(8):
                step(size, 256)
            return
        model.zero_grad()


@job("2G")
def search_that_never_fits():
    model, step = trainer(models.llama, width=512, layers=24)
    for size in (64, 32, 16):
        with contextlib.suppress(torch.OutOfMemoryError):
            step(size, 512)
        model.zero_grad()


@job("2G")
def healthy():
    _, step = trainer(models.bert, width=256, layers=4)
    for _ in range(12):
        step(8, random.randrange(64, 512))


@job("2G")
def running_total():
    model, total = on_gpu(models.gpt2, width=256, layers=6), 0
    batch = batch_of(4, 128)
    while True:
        total += model(**batch).loss  # running_total


@job("1G")
def predictions():
    model, everything = on_gpu(models.bert).eval(), torch.empty(0, device="cuda")
    while True:
        with torch.no_grad():
            logits = model(**batch_of(4, random.randrange(96, 128))).logits
            everything = torch.cat([everything, logits.flatten()])  # predictions


@job("1G")
def hook():
    model, step = trainer(models.llama, width=256, layers=4)
    seen = []

    def watch(module, inputs, output):
        seen.append(output.detach().clone())  # hook

    model.lm_head.register_forward_hook(watch)
    while True:
        step(8, 128)


@job("2G")
def long_sample():
    _, step = trainer(models.llama, width=512, layers=8)
    for length in [*random.choices(range(64, 200), k=10), 1024]:
        step(8, length)


@job("2G")
def evaluation_with_gradients():
    model, step = trainer(width=512, layers=8)
    recent = deque(maxlen=6)
    for _ in range(16):
        step(4, 128)
        recent.append(torch.zeros(4 * MIB, device="cuda"))
    model(**batch_of(96, 128))  # evaluation_with_gradients


@job("2G")
def retry_inside_except():
    model = on_gpu(models.gpt2, width=512, layers=8)
    try:
        model(**batch_of(32, 256))  # retry_inside_except
    except torch.OutOfMemoryError:
        model(**batch_of(8, 256))


@job("2G")
def broadcast():
    scores = torch.zeros(2**20, device="cuda")
    scores[:, None] - scores  # broadcast


@job("600M")
def second_copy_of_the_weights():
    model = on_gpu(models.llama, width=512, layers=8)
    path = os.path.join(os.environ["GPUCAP_DIR"], "weights.pt")
    with torch.serialization.skip_data():
        torch.save(model.state_dict(), path)
    try:
        torch.load(path, map_location="cuda")  # second_copy_of_the_weights
    finally:
        os.unlink(path)


def driver_allocate(size):
    address = ctypes.c_void_p()
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
        raise MemoryError


@job("2G")
def index_beside_the_model():
    _, step = trainer(width=512, layers=6)
    driver_allocate(1100 * MIB)
    step(8, 256)


@job("2G")
def index_after_training():
    _, step = trainer(width=512, layers=6)
    step(8, 256)
    driver_allocate(1100 * MIB)


@job("")
def beside_a_server():
    ready, stop = os.pipe(), os.pipe()
    if not os.fork():
        os.close(stop[1])
        pool = torch.empty(55 * 10**9, dtype=torch.uint8, device="cuda")
        os.write(ready[1], b".")
        os.read(stop[0], 1)
        return pool
    os.read(ready[0], 1)
    return trainer(models.llama, width=2048, layers=24)[1](16, 1024)


def run(name, folder):
    function, limit = JOBS[name]
    os.makedirs(folder)
    os.environ.update(GPUCAP_DIR=folder, GPUCAP_LIMIT=limit)
    random.seed(0)
    torch.backends.cudnn.enabled = False
    try:
        function()
    except (torch.OutOfMemoryError, MemoryError):
        return 1
    return 0


# Each of these imports much when it is first used.
for family in models.FAMILIES.values():
    with torch.device("meta"):
        torch.optim.AdamW(family.model().parameters())

for name in sys.argv[2:]:
    if not os.fork():
        ctypes.CDLL(None).exit(run(name, os.path.join(sys.argv[1], name)))
    os.wait()
