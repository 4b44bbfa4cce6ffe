"""An unchanged XGBoost as a party or a server. usage: xgboost_party.py TASK SETTINGS ARGUMENT..."""

import hashlib
import json
import sys

import numpy as np
import xgboost
import xgboost.federated
from xgboost import collective


def read_site(path):
    rows = np.genfromtxt(path, delimiter=",", skip_header=1)
    return rows[:, :-1], rows[:, -1] != 0


def train(split, pattern):
    """Prints the model's digest and its accuracy on this party's rows."""
    rank, size = collective.get_rank(), collective.get_world_size()
    if split == "rows":
        features, labels = read_site(pattern.format(rank=rank))
        data = xgboost.DMatrix(features, label=labels, nthread=1)
    else:
        sites = [read_site(pattern.format(rank=site)) for site in range(4)]
        features, labels = (np.concatenate(part) for part in zip(*sites, strict=True))
        data = xgboost.DMatrix(
            np.array_split(features, size, axis=1)[rank],
            label=labels if rank == 0 else None,
            nthread=1,
            data_split_mode=xgboost.core.DataSplitMode.COL,
        )
    settings = {"objective": "binary:logistic", "max_depth": 3, "nthread": 1}
    model = xgboost.train(settings, data, 8)
    accuracy = np.mean((model.predict(data) > 0.5) == labels)
    print(hashlib.sha256(model.save_raw("json")).hexdigest(), accuracy)


def in_the_one_order(combine, values):
    leaves = 1 << len(values).bit_length() - 1
    paired = 2 * (len(values) - leaves)
    values = [*map(combine, values[:paired:2], values[1:paired:2]), *values[paired:]]
    while len(values) > 1:
        values = list(map(combine, values[::2], values[1::2]))
    return values[0]


def collectives():
    rank, size = collective.get_rank(), collective.get_world_size()
    steps = [np.maximum, np.minimum, np.add, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
    checked = 0
    for kind in ["f2", "f4", "f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]:
        floating = kind[0] in "fg"
        for op in list(collective.Op)[: 3 if floating else 6]:
            random = np.random.default_rng(checked)
            shape = (size, 1001)
            drawn = random.normal(size=shape) if floating else random.integers(2**63, size=shape)
            inputs = drawn.astype(kind) / np.array(3, kind) if floating else drawn.astype(kind)
            result = collective.allreduce(inputs[rank], op)
            assert np.array_equal(result, in_the_one_order(steps[op], list(inputs))), (kind, op)
            checked += 1
    for root in range(size):
        thing = {"root": root, "text": "x" * (5 << 20) * root}
        assert collective.broadcast(thing if rank == root else None, root) == thing
    print(checked)


def obey():
    """Makes an allreduce of as many floats as each line of input says."""
    for line in sys.stdin:
        print(collective.allreduce(np.ones(int(line), "f4"), collective.Op.SUM)[0], flush=True)


def serve(settings):
    tracker = xgboost.federated.FederatedTracker(**settings)
    tracker.start()
    tracker.wait_for()


def main(task, settings, *arguments):
    if task == "serve":
        serve(json.loads(settings))
    for _ in range(int(arguments[0])):
        try:
            with collective.CommunicatorContext(**json.loads(settings)):
                globals()[task](*arguments[1:])
        except xgboost.core.XGBoostError as error:
            print("failed:", " ".join(str(error).split("Stack trace")[0].split()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
