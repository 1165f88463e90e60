"""KV offload for vLLM's CPU build, whose own worker needs CUDA.

The connector, its cache manager and its metrics are vLLM's. Only the copying of blocks is ours.
"""

from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


class CopyingWorker(OffloadingWorker):
    def __init__(self, kv_caches):
        self._layers = [each.tensor for each in kv_caches.tensors]
        self._host_blocks = {}
        self._finished = []

    def submit_store(self, job_id, src_spec, dst_spec):
        for block, host_block in zip(src_spec.block_ids, dst_spec.block_ids, strict=True):
            self._host_blocks[int(host_block)] = [layer[int(block)].clone() for layer in self._layers]
        self._finished.append(TransferResult(job_id, success=True))
        return True

    def submit_load(self, job_id, src_spec, dst_spec):
        for host_block, block in zip(src_spec.block_ids, dst_spec.block_ids, strict=True):
            for layer, saved in zip(self._layers, self._host_blocks[int(host_block)], strict=True):
                layer[int(block)] = saved
        self._finished.append(TransferResult(job_id, success=True))
        return True

    def get_finished(self):
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids):
        """Every copy has ended by the time that it is submitted."""


class CopyingSpec(CPUOffloadingSpec):
    def get_worker(self, kv_caches):
        return CopyingWorker(kv_caches)
