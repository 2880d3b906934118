"""An ONNX file and its external data, joined in memory so that onnxruntime itself opens no file."""

from collections.abc import Iterator
from pathlib import PurePosixPath

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.files import MAX_POLICY_BYTES, PolicyFiles


def read_model(name: str, files: PolicyFiles) -> onnx.ModelProto:
    def refusal(cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(str(files.folder / name), "", cause, remedy))

    try:
        model = onnx.load_model_from_string(files.read(name, "file"))
    except DecodeError:
        raise refusal("is not an ONNX model", "Export the network to ONNX; checkpoints are never loaded.") from None
    joined_bytes = 0
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto) and part.op_type == "Loop":
            raise refusal("has a Loop node, so its run time has no bound", "Export it by tracing, without the loop.")
        if not isinstance(part, onnx.TensorProto) or part.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in part.external_data}
        location = str(PurePosixPath(name).parent / entries.get("location", ""))
        content = files.read(location, "file (its external data)")
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", len(content) - offset))
        except ValueError:
            offset = length = -1
        if min(offset, length) < 0 or offset + length > len(content):
            raise refusal(f"{location} does not hold the tensor {part.name}", "Copy both files from the same export.")
        if (joined_bytes := joined_bytes + length) > MAX_POLICY_BYTES:
            raise refusal(f"its tensors exceed {MAX_POLICY_BYTES:,} bytes", "Make the network smaller.")
        part.raw_data = content[offset : offset + length]
        part.data_location = onnx.TensorProto.DEFAULT
        del part.external_data[:]
    return model


def random_operator(model: onnx.ModelProto, output: str) -> str | None:
    """An operator that draws random numbers on the way to this output. Other outputs may sample freely."""
    makers = {name: node for node in model.graph.node for name in node.output if name}
    functions = {(function.domain, function.name): function for function in model.functions}
    pending: list[Message | None] = [makers.pop(output, None)]
    while pending:
        whole = pending.pop()
        for node in _parts(whole) if whole is not None else ():
            if not isinstance(node, onnx.NodeProto) or node.op_type in ("Shape", "Size"):
                continue
            if node.op_type.startswith("Random") or node.op_type in ("Multinomial", "Bernoulli"):
                return node.op_type
            pending += [makers.pop(name, None) for name in node.input]
            pending.append(functions.pop((node.domain, node.op_type), None))
    return None


def _parts(message: Message) -> Iterator[Message]:
    """Every nested message: tensors also sit in attributes, subgraphs, functions and sparse initialisers."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _parts(child)
