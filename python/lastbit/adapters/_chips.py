"""A library's profile on a GPU, where the chip's matrix unit computes its products."""

# The instructions that vendors' libraries use.
_MATRIX_UNITS = {
    "sm_70": "v100",
    "sm_80": "a100",
    "sm_86": "a100",
    "sm_89": "ada",
    "sm_90": "h100",
    "sm_100": "b200-tcgen05",
    "gfx942": "mi300",
}


def has_tf32(architecture: str) -> bool:
    if architecture.startswith("sm_"):
        return int(architecture.removeprefix("sm_")) >= 80
    return architecture == "gfx942"


def profile_on(architecture: str, profile: str, kernel: str, terms: str) -> str:
    """A kernel's contract: `profile`, the chip's unit if lastbit knows it, and the TOML `terms`."""
    unit = [_MATRIX_UNITS[architecture]] if architecture in _MATRIX_UNITS else []
    name = "-".join([profile, kernel, *unit])
    return f'format = 1\nname = "{name}"\nextends = {[profile, *unit]}\n{terms}'
