"""A job that the product does not know: it squares some numbers, each rank its share, and saves them in parts."""

import json

import numpy as np

from invariscope.io.safe_writing import write_json
from invariscope.pipeline.job import Job
from invariscope.store.parts import PartStore


class Squares(Job):
    name, parent_folder = "squares", "squares"

    def __init__(self, count, stop_at=None):
        self.identity, self.stop_at = {"count": count}, stop_at

    def store(self, folder):
        return PartStore(folder.parts_folder(0), self.identity)

    def prepare(self, world, free_bytes, folder):
        stored = []
        if folder:
            folder.check_usable(["squares.json"])
            if folder.holds_finished(self.identity):
                return []
            stored = [entry.label for entry in self.store(folder).entries()]
            folder.claim(self.identity)
        return [number for number in range(self.identity["count"]) if number not in stored]

    def describe(self, plan):
        return f"{len(plan)} squares"

    def is_finished(self, plan):
        return not plan

    def execute(self, plan, world, folder):
        for start in range(0, len(plan), world.world_size):
            numbers = plan[start : start + world.world_size]
            if self.stop_at in numbers:
                raise KeyboardInterrupt
            own = [(number, [number**2, world.rank]) for number in numbers[world.rank : world.rank + 1]]
            results = [result for each in world.all_gather(own) for result in each]
            if folder:
                with self.store(folder).new_part() as save:
                    for number, result in results:
                        save(number, {"result": np.array(result)})
        return plan

    def publish(self, plan, done, world, folder, notices):
        results = sorted(np.load(entry.files["result"]).tolist() for entry in self.store(folder).entries())
        record = {"format_version": 1, "identity": self.identity, "results": results, "computed": done}
        with folder.publishing() as staging:
            write_json(staging / folder.record.name, record)


def record_in(folder):
    return json.loads((folder / "squares.json").read_text())
