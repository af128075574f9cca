"""A stand-in for `vllm serve`. It checks its set-up as strictly as it can, and computes nothing.

Its answers are canned and say so. STAND_IN_FAULT may be `nonsense` or `crash-rank-<n>`.
"""

import argparse
import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NoReturn

LABEL = "[canned answer of the lab's stand-in engine, not of Kimi K3]"
FAULT = os.environ.get("STAND_IN_FAULT", "")


def log(text: str) -> None:
    print(f"INFO [stand-in] {text}", flush=True)


def die(text: str) -> NoReturn:
    print(f"ERROR [stand-in] {text}", flush=True)
    os._exit(1)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vllm", allow_abbrev=False)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model", type=Path)
    for flag in ("--tensor-parallel-size", "--pipeline-parallel-size", "--nnodes"):
        parser.add_argument(flag, type=int, default=1)
    numbers = {"--node-rank": 0, "--port": 8000, "--master-port": 29501, "--max-model-len": 1 << 20}
    for flag, default in numbers.items():
        parser.add_argument(flag, type=int, default=default)
    for flag in ("--host", "--master-addr", "--served-model-name", "--speculative-config"):
        parser.add_argument(flag, default="")
    parser.add_argument("--headless", action="store_true")
    args, others = parser.parse_known_args()
    known = json.loads(Path("/usr/share/stand-in/flags.json").read_text())
    flags = (word.split("=")[0].split(".")[0] for word in others if word.startswith("--"))
    if unknown := [flag for flag in flags if flag not in known]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return args


def check_gpus(args: argparse.Namespace) -> None:
    seen = Path("/stand-in-gpus")
    report = seen.read_text() if seen.exists() else ""
    count = 8 if Path("/dev/kfd").exists() else report.count("Fabric")
    if not count:
        die("RuntimeError: Failed to infer device type")
    if "In Progress" in report:
        die("RuntimeError: Error 802: system not yet initialized")
    world = args.tensor_parallel_size * args.pipeline_parallel_size
    if world != count * args.nnodes:
        die(f"ValueError: a world size of {world} does not fit {args.nnodes} nodes of {count} GPUs")


def load(model: Path) -> None:
    shards = set(
        json.loads((model / "model.safetensors.index.json").read_text())["weight_map"].values()
    )
    for name in shards:
        content = (model / name).read_bytes()
        start = 8 + int.from_bytes(content[:8], "little")
        tensors = json.loads(content[8:start]).values()
        if len(content) != start + max(tensor["data_offsets"][1] for tensor in tensors):
            die(f"SafetensorError: Error while deserializing header: {name}")
    log(f"read {len(shards)} shards of {model}")


def compile_kernels() -> None:
    kernel = Path(os.environ.get("TRITON_CACHE_DIR", "/tmp/triton"), "stand-in.cubin")
    log(f"the kernel cache is {'warm' if kernel.exists() else 'cold'}")
    if not kernel.exists():
        kernel.parent.mkdir(parents=True, exist_ok=True)
        kernel.write_text("a stand-in")


def meet_ranks(args: argparse.Namespace) -> None:
    if args.node_rank and not args.headless:
        die("AssertionError: collective_rpc should not be called on follower node")
    interfaces = [name for _, name in socket.if_nameindex() if name != "lo"]
    if any(os.environ.get(f"{n}_SOCKET_IFNAME") not in interfaces for n in ("GLOO", "NCCL")):
        die("RuntimeError: Gloo connectFullMesh failed")
    master = (args.master_addr, args.master_port)
    if args.node_rank == 0:
        with socket.create_server(master) as listener:
            links = [listener.accept()[0] for _ in range(args.nnodes - 1)]
    else:
        links = []
        while not links:
            try:
                links.append(
                    socket.create_connection(master, None, (os.environ["VLLM_HOST_IP"], 0))
                )
            except ConnectionRefusedError:
                time.sleep(0.1)
    for link in links:
        threading.Thread(target=watch, args=(link,), daemon=True).start()
    log(f"met all {args.nnodes} ranks")


def watch(link: socket.socket) -> None:
    try:
        link.recv(1)
    finally:
        die("RuntimeError: Connection closed by peer")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    args: argparse.Namespace


class Api(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        args = self.server.args
        model = {"id": args.served_model_name, "max_model_len": args.max_model_len}
        pages = {
            "/health": {},
            "/v1/models": {"object": "list", "data": [model]},
            "/stand-in/launch": {"argv": sys.argv[2:], "env": dict(os.environ)},
        }
        self.reply(200 if self.path in pages else 404, pages.get(self.path))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = self.server.args.served_model_name
        if self.path != "/v1/chat/completions" or request.get("model", name) != name:
            self.reply(404, {"error": {"message": "The model does not exist."}})
            return
        knows = "capital of Australia" in str(request["messages"][-1]["content"])
        answer = "Canberra." if knows else "I know one answer only."
        content = "2 . . 7 . 1" if FAULT == "nonsense" else f"{answer} {LABEL}"
        message = {"role": "assistant", "content": content, "reasoning": LABEL}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        self.reply(200, {"object": "chat.completion", "model": name, "choices": [choice]})

    def reply(self, status: int, document: Any) -> None:
        key = os.environ.get("VLLM_API_KEY")
        if key and self.path.startswith("/v1") and self.headers["Authorization"] != f"Bearer {key}":
            status, document = 401, {"error": "Unauthorized"}
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    args = parse()
    log("this is the kimi-cluster lab's stand-in engine, not vLLM")
    check_gpus(args)
    load(args.model)
    if args.speculative_config:
        load(Path(json.loads(args.speculative_config)["model"]))
    compile_kernels()
    if f"crash-rank-{args.node_rank}" == FAULT:
        die("torch.OutOfMemoryError: CUDA out of memory")
    if args.nnodes > 1:
        meet_ranks(args)
    if args.headless:
        log("Launching vLLM headless multiproc executor")
        signal.pause()
    server = Server((args.host, args.port), Api)
    server.args = args
    log("Application startup complete.")
    server.serve_forever()


if __name__ == "__main__":
    main()
