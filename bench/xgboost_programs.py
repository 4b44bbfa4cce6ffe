"""XGBoost's own server, and a party that times a training. It needs the Python in build/tools."""

import json
import os
import sys
import time

import numpy as np
import xgboost
import xgboost.federated


def serve(port: int, ca: str, cert: str, key: str) -> None:
    tracker = xgboost.federated.FederatedTracker(
        2, port, secure=True, server_key_path=key, server_cert_path=cert, client_cert_path=ca
    )
    tracker.start()
    tracker.worker_args()  # waits until it listens
    print(f"listening on 127.0.0.1:{port}", flush=True)
    tracker.wait_for()


def train() -> None:
    with xgboost.collective.CommunicatorContext(**json.loads(os.environ["XGBOOST_SETTINGS"])):
        rank = xgboost.collective.get_rank()
        random = np.random.default_rng(rank)
        features = random.normal(size=(20_000, 30))
        labels = features[:, :5].sum(axis=1) + random.normal(size=len(features)) > 0
        rows = xgboost.DMatrix(features, label=labels, nthread=1)
        start = time.perf_counter()
        xgboost.train({"objective": "binary:logistic", "nthread": 1}, rows, 30)
        if rank == 0:
            print(f"training 0 {(time.perf_counter() - start) * 1e6}")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]), *sys.argv[3:6])
    else:
        train()
