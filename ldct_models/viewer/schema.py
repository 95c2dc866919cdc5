"""What the viewer's script reads. A plane is little-endian 16-bit integers, deflated, in base64."""

from pydantic import BaseModel


class Scene(BaseModel):
    name: str
    rows: int
    columns: int
    unit: str
    step: float
    """What one integer of a plane stands for, in that unit."""
    windows: dict[str, tuple[float, float]]
    """The values that show as black and as white. Scores use the first."""
    input: str
    reference: str
    reference_name: str
    input_psnr: float


class Result(BaseModel):
    output: str
    psnr: float
