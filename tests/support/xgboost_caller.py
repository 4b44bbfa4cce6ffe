"""A stock gRPC client, made from xgboost.proto, for the calls that XGBoost would never make.

Each line of input is JSON: a connection's name, a method and the request's fields. The answer to
each is a line: the connection, and the reply's buffer or the error.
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


def report(name, call):
    if call.code() == grpc.StatusCode.OK:
        text = messages.Reply.FromString(call.result()).buffer.decode()
    else:
        text = f"{call.code().name}: {call.details()}"
    with printing:
        print(name, text, flush=True)


for line in sys.stdin:
    name, method, fields = json.loads(line)
    if name not in channels:
        files = [Path(name[0], f"{part}.pem").read_bytes() for part in ("ca", "key", "cert")]
        options = [("grpc.use_local_subchannel_pool", 1)]
        credentials = grpc.ssl_channel_credentials(*files)
        channels[name] = grpc.secure_channel(sys.argv[1], credentials, options)
    fields["buffer"] = fields.get("buffer", "").encode()
    request = REQUESTS.get(method, messages.GatherRequest)(**fields).SerializeToString()
    path = method if "/" in method else f"/xgboost.collective.federated.Federated/{method}"
    calls.append(channels[name].unary_unary(path).future(request))
    calls[-1].add_done_callback(lambda call, name=name: report(name, call))
