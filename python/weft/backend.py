"""weft as an ONNX back end: the interface of onnx.backend.base. This needs the package onnx."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from weft._library import Error
from weft.session import InferenceSession, get_available_providers


class WeftRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, one array, or a list in the order of the inputs that have no default."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            ports = self.session.get_inputs() + self.session.get_overridable_initializers()
            if len(values) > len(ports):
                raise Error(f"expected at most {len(ports)} inputs, got {len(values)}")
            inputs = {port.name: value for port, value in zip(ports, values, strict=False)}
        names = [port.name for port in self.session.get_outputs()]
        outputs: tuple[Any, ...] = base.namedtupledict("Outputs", names)(
            *self.session.run(names, inputs)
        )
        return outputs


class WeftBackend(base.Backend):
    """Keyword arguments that these do not know are the session's options."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> WeftRep:
        if not cls.supports_device(device):
            raise Error(f"there is no device '{device}'")
        # ONNX's test runner passes its tolerances on.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        options.setdefault("devices", "cpu" if device.startswith("CPU") else "cpu,cuda")
        return WeftRep(InferenceSession(model, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has a value for each input that is named. `opset_version` picks the opset."""
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [onnx.helper.make_empty_tensor_value_info(name) for name in inputs],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(node.domain, version)
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        if kind == "CUDA":
            return "CUDAExecutionProvider" in get_available_providers()
        return kind == "CPU"


is_compatible = WeftBackend.is_compatible
prepare = WeftBackend.prepare
run_model = WeftBackend.run_model
run_node = WeftBackend.run_node
supports_device = WeftBackend.supports_device
