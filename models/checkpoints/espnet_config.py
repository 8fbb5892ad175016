"""ESPnet's training config, read as one of ours and written from one."""

from typing import Any

from owsmith.models.networks.branchformer import Branch
from owsmith.models.networks.features import FRAME_SAMPLES, HOP_SAMPLES
from owsmith.models.networks.owsm import OwsmConfig
from owsmith.models.networks.owsm_ctc import OwsmCtcConfig
from owsmith.models.networks.owsm_parts import FFT, Stack
from owsmith.schemas.units import SAMPLE_RATE, TIME_STEP, WINDOW_SECONDS

Table = dict[str, Any]

_INPUT_LAYERS = {2: "conv2d2", 4: "conv2d", 8: "conv2d8"}
# Settings that change a network without changing its weights' shapes: the value that we build, and ESPnet's default.
_FRONT_END = {
    "fs": (SAMPLE_RATE, SAMPLE_RATE),
    "n_fft": (FFT, FFT),
    "win_length": (FRAME_SAMPLES, None),
    "hop_length": (HOP_SAMPLES, 128),
    "window": ("hann", "hann"),
    "center": (True, True),
    "normalized": (False, False),
    "fmin": (None, None),
    "fmax": (None, None),
    "htk": (False, False),
}
_TRANSFORMER = {"normalize_before": (True, True)}
_BRANCHFORMER = {
    "attention_layer_type": ("selfattn", "rel_selfattn"),
    "pos_enc_layer_type": ("abs_pos", "rel_pos"),
    "gate_activation": ("identity", "identity"),
    "ffn_activation_type": ("swish", "swish"),
    "use_ffn": (True, False),
    "macaron_ffn": (True, False),
}
_NORMALISATION = {
    "global": {"norm_means": (True, True), "norm_vars": (True, True)},
    "utterance": {"norm_means": (True, True), "norm_vars": (False, False)},
}
_WINDOW = {"speech_length": (WINDOW_SECONDS, WINDOW_SECONDS)}


def _table(config: Table, part: str, fixed: dict[str, Any]) -> Table:
    table = config.get(f"{part}_conf") or {}
    for name, (built, default) in fixed.items():
        if (value := table.get(name, default)) != built and (name, value) != ("fs", "16k"):
            raise ValueError(f"its {part}_conf.{name} is {value}, and only {built} is supported")
    return table


def _choice(value: Any, name: str, choices: dict[Any, str]) -> Any:
    for ours, theirs in choices.items():
        if value == theirs:
            return ours
    raise ValueError(f"its {name} is {value}, and only {' or '.join(choices.values())} is supported")


def _built(fixed: dict[str, Any]) -> Table:
    return {name: built for name, (built, _) in fixed.items()}


def _read_stack(table: Table, layers: int = 6, width: int = 256) -> Stack:
    return Stack(
        layers=table.get("num_blocks", layers),
        width=table.get("output_size", width),
        heads=table.get("attention_heads", 4),
        hidden=table.get("linear_units", 2048),
        query_key_norm=table.get("qk_norm", False),
        dropout=table.get("dropout_rate", 0.1),
        attention_dropout=table.get("attention_dropout_rate") or table.get("self_attention_dropout_rate", 0.0),
    )


def _write_stack(stack: Stack, is_decoder: bool = False) -> Table:
    rates = ("self_attention_dropout_rate", "src_attention_dropout_rate") if is_decoder else ("attention_dropout_rate",)
    return (
        ({} if is_decoder else {"output_size": stack.width})
        | {"num_blocks": stack.layers, "attention_heads": stack.heads, "linear_units": stack.hidden}
        | ({"qk_norm": True} if stack.query_key_norm else {})
        | dict.fromkeys(("dropout_rate", "positional_dropout_rate"), stack.dropout)
        | dict.fromkeys(rates, stack.attention_dropout)
    )


def read_config(config: Table) -> OwsmConfig | OwsmCtcConfig:
    kinds = ("transformer", "e_branchformer", "e_branchformer_ctc")
    kind = _choice(config["encoder"], "encoder", dict(zip(kinds, kinds, strict=True)))
    encoder = _table(config, "encoder", _TRANSFORMER if kind == "transformer" else _BRANCHFORMER)
    normalisation = _choice(config["normalize"], "normalize", {name: f"{name}_mvn" for name in _NORMALISATION})
    _table(config, "normalize", _NORMALISATION[normalisation])
    _table(config, "preprocessor", _WINDOW)
    input_layer = encoder.get("input_layer", "conv2d8" if kind == "e_branchformer_ctc" else "conv2d")
    sizes = (("cgmlp_linear_units", 2048), ("cgmlp_conv_kernel", 31), ("merge_conv_kernel", 3))
    stack, losses = _read_stack(encoder, layers=6 if kind == "transformer" else 12), config.get("model_conf") or {}
    shared: Table = {
        "encoder": stack,
        "branch": None if kind == "transformer" else Branch(*(encoder.get(*size) for size in sizes)),
        "mels": _table(config, "frontend", _FRONT_END).get("n_mels", 80),
        "subsampling": _choice(input_layer, "input_layer", _INPUT_LAYERS),
        "vocabulary": len(config["token_list"]),
        "normalisation": normalisation,
    }
    if kind != "e_branchformer_ctc":
        return OwsmConfig(
            decoder=_read_stack(_table(config, "decoder", _TRANSFORMER), width=stack.width),
            ctc_weight=losses.get("ctc_weight", 0.5),
            label_smoothing=losses.get("lsm_weight", 0.0),
            **shared,
        )
    conditioned, asr_only = encoder["interctc_layer_idx"], losses.get("ctc_asr_only", [])
    transcribing = tuple(number for number, only in zip(conditioned, asr_only, strict=False) if only)
    prompted = encoder.get("use_cross_attention", True)
    prompted = [prompted] * stack.layers if isinstance(prompted, bool) else prompted
    return OwsmCtcConfig(
        prompt=_read_stack(_table(config, "promptencoder", _TRANSFORMER)),
        transcript_layers=transcribing,
        task_layers=tuple(number for number in conditioned if number not in transcribing),
        prompted_layers=tuple(number for number, used in enumerate(prompted, start=1) if used),
        intermediate_weight=losses.get("interctc_weight", 0.0),
        **shared,
    )


def write_config(config: OwsmConfig | OwsmCtcConfig) -> Table:
    """All but the tokens and the paths."""
    encoder = _write_stack(config.encoder) | {"input_layer": _INPUT_LAYERS[config.subsampling]}
    if branch := config.branch:
        encoder |= _built(_BRANCHFORMER) | {"cgmlp_linear_units": branch.hidden, "cgmlp_conv_kernel": branch.kernel}
        encoder["merge_conv_kernel"] = branch.merge_kernel
    preprocessor = _built(_WINDOW) | {"fs": SAMPLE_RATE, "speech_init_silence": WINDOW_SECONDS}
    shared = dict.fromkeys(("input_size", "specaug", "init")) | {
        "token_type": "bpe",
        "frontend": "default",
        "frontend_conf": _built(_FRONT_END) | {"n_mels": config.mels},
        "normalize": f"{config.normalisation}_mvn",
        "normalize_conf": {},
        "ctc_conf": {},
    }
    if isinstance(config, OwsmConfig):
        times = {"notime_symbol": "<notimestamps>", "first_time_symbol": "<0.00>", "last_time_symbol": "<30.00>"}
        return shared | {
            "model": "espnet",
            "model_conf": {"ctc_weight": config.ctc_weight, "lsm_weight": config.label_smoothing},
            "encoder": "e_branchformer" if branch else "transformer",
            "encoder_conf": encoder,
            "decoder": "transformer",
            "decoder_conf": _write_stack(config.decoder, is_decoder=True),
            "preprocessor": "s2t",
            "preprocessor_conf": preprocessor | times | {"speech_resolution": TIME_STEP},
        }
    conditioned, numbers = config.conditioned_layers, range(1, config.encoder.layers + 1)
    encoder |= {"interctc_layer_idx": conditioned, "interctc_use_conditioning": True}
    asr_only = [*(number in config.transcript_layers for number in conditioned), False]
    return shared | {
        "model": "espnet_ctc",
        "model_conf": {"interctc_weight": config.intermediate_weight, "ctc_asr_only": asr_only},
        "encoder": "e_branchformer_ctc",
        "encoder_conf": encoder | {"use_cross_attention": [number in config.prompted_layers for number in numbers]},
        "promptencoder": "transformer",
        "promptencoder_conf": _write_stack(config.prompt),
        "preprocessor": "s2t_ctc",
        "preprocessor_conf": preprocessor,
    }
