"""Flower's own FedAvg on RED-CNN's number of weights, as one array, which is its best case."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, _context: Context) -> Message:
    content = RecordDict({"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    ends: list[float] = []
    weights = ArrayRecord([np.random.default_rng(0).standard_normal(1_848_865, np.float32)])
    FedAvg(fraction_evaluate=0).start(grid, weights, 4, evaluate_fn=lambda *_: ends.append(time.monotonic()))
    Path(str(context.run_config["out"])).write_text(json.dumps(np.diff(ends[1:]).tolist()))
