"""Unlike GPU loads that do a fixed amount of work.

    loads.py rates SECONDS   prints, as JSON, the steps a second of each load
    loads.py KIND STEPS      runs a load, and prints the seconds that its steps took
    loads.py park SECONDS    holds a context and does nothing
"""

import json
import sys
import time

import torch

DEVICE = "cuda"
KERNELS_PER_STEP = 200  # of the tiny, paced and graph loads


def matmul():
    a = torch.randn(8192, 8192, device=DEVICE, dtype=torch.bfloat16)
    out = torch.empty_like(a)
    return lambda: torch.mm(a, a, out=out)


def copy():
    source = torch.randn(2**28, device=DEVICE)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def tiny():
    x = torch.zeros(256, device=DEVICE)

    def step():
        for _ in range(KERNELS_PER_STEP):
            x.add_(1)

    return step


def paced():
    """Tiny kernels at a rate that launch probes can follow without a break."""
    burst = tiny()

    def step():
        burst()
        time.sleep(0.04)

    return step


def graph():
    step, captured = tiny(), torch.cuda.CUDAGraph()
    step()
    torch.cuda.synchronize()
    with torch.cuda.graph(captured):
        step()
    return captured.replay


def server():
    """Bursts of requests to a small model, with pauses between them."""
    layers = [torch.nn.Linear(2048, 2048) if i % 2 == 0 else torch.nn.GELU() for i in range(8)]
    model = torch.nn.Sequential(*layers).to(DEVICE, torch.bfloat16)
    batch = torch.randn(2048, 2048, device=DEVICE, dtype=torch.bfloat16)

    def step():
        for _ in range(300):
            model(batch)
        torch.cuda.synchronize()
        time.sleep(0.2)

    return step


def transformer(layers, width, batch, tokens):
    where = {"device": DEVICE, "dtype": torch.bfloat16}
    layer = torch.nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True, **where)
    return torch.nn.TransformerEncoder(layer, layers), torch.randn(batch, tokens, width, **where)


def train():
    model, batch = transformer(layers=8, width=1024, batch=16, tokens=512)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step():
        with torch.enable_grad():
            model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def decode():
    """A large model, one token at a time: it reads every weight and waits for the answer."""
    model, batch = transformer(layers=16, width=4096, batch=4, tokens=1)
    model.eval()
    return lambda: model(batch).sum().item()


LOADS = {load.__name__: load for load in (matmul, copy, tiny, paced, graph, server, train, decode)}


def timed(step, steps):
    torch.cuda.synchronize()
    began = time.monotonic()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return time.monotonic() - began


def rate(load, seconds):
    step, steps = load(), 1
    timed(step, 1)  # the first step loads libraries
    while (took := timed(step, steps)) < seconds / 2:
        steps *= 2
    return steps / took


def main(kind, amount):
    torch.set_grad_enabled(False)
    if kind == "rates":
        print(json.dumps({name: rate(load, float(amount)) for name, load in LOADS.items()}))
    elif kind == "park":
        torch.zeros(1, device=DEVICE)
        torch.cuda.synchronize()
        print("parked", flush=True)
        time.sleep(float(amount))
    else:
        print(timed(LOADS[kind](), int(amount)))


if __name__ == "__main__":
    main(*sys.argv[1:])
