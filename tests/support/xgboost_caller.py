"""A stock gRPC client, made from xgboost.proto, for the calls that XGBoost would never make.

Each line of input is JSON: a connection's name, a method and the request's fields. The answer to
each is a line: the connection, and the reply's buffer or the error. With the field `held`, a call
opens but sends its request only once an empty line has come.
"""

import json
import sys
import threading
from pathlib import Path

import grpc

sys.path.insert(0, str(Path(__file__).parents[2] / "federated/xgboost"))
messages = grpc.protos("xgboost.proto")
REQUESTS = {"Allreduce": messages.AllreduceRequest, "Broadcast": messages.BroadcastRequest}
channels, calls, printing = {}, [], threading.Lock()
released = threading.Event()


def once_released(request):
    released.wait()
    yield request


def report(name, call):
    if call.code() == grpc.StatusCode.OK:
        text = messages.Reply.FromString(call.result()).buffer.decode()
    else:
        text = f"{call.code().name}: {call.details()}"
    with printing:
        print(name, text, flush=True)


for line in sys.stdin:
    if not line.strip():
        released.set()
        continue
    name, method, fields = json.loads(line)
    is_held = fields.pop("held", False)
    if name not in channels:
        files = [Path(name[0], f"{part}.pem").read_bytes() for part in ("ca", "key", "cert")]
        options = [("grpc.use_local_subchannel_pool", 1)]
        credentials = grpc.ssl_channel_credentials(*files)
        channels[name] = grpc.secure_channel(sys.argv[1], credentials, options)
    fields["buffer"] = fields.get("buffer", "").encode()
    request = REQUESTS.get(method, messages.GatherRequest)(**fields).SerializeToString()
    path = method if "/" in method else f"/xgboost.collective.federated.Federated/{method}"
    if is_held:
        calls.append(channels[name].stream_unary(path).future(once_released(request)))
    else:
        calls.append(channels[name].unary_unary(path).future(request))
    calls[-1].add_done_callback(lambda call, name=name: report(name, call))
