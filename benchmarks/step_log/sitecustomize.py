"""On vLLM's PYTHONPATH, this logs every engine step to $STEP_LOG, timed inside the engine."""

import importlib.abc
import importlib.machinery
import json
import os
import sys
import time


def instrument(core):
    step = core.EngineCore.step

    def timed_step(self):
        schedule, work = self.scheduler.schedule, []

        def noted_schedule(*args, **options):
            output = schedule(*args, **options)
            for name, tokens in output.num_scheduled_tokens.items():
                request = self.scheduler.requests[name]
                decoding = tokens == 1 and request.num_computed_tokens > request.num_prompt_tokens
                work.append((decoding, request.num_computed_tokens))
            return output

        self.scheduler.schedule, began = noted_schedule, time.time()
        try:
            return step(self)
        finally:
            self.scheduler.schedule = schedule
            if work:
                contexts = [context for decoding, context in work if decoding]
                line = {"start": began, "end": time.time(), "contexts": contexts, "prefills": len(work) - len(contexts)}
                with open(os.environ["STEP_LOG"], "a") as log:
                    print(json.dumps(line), file=log)

    core.EngineCore.step = timed_step


class AfterImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "vllm.v1.engine.core":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), instrument(module))
        return spec


sys.meta_path.insert(0, AfterImport())
