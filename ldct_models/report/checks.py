"""Hold a model's figures against thresholds."""

from ldct_models.report.phantoms import CALCIFICATION, INSERTS_HU, LESION, SMALL_LESION
from ldct_models.report.schema import Check, Dose
from ldct_models.report.thresholds import SHARES, Thresholds

_EDGE_HU = 300


def checks_of(dose: Dose, thresholds: Thresholds) -> list[Check]:
    model, untouched = dose.versions["model"], dose.versions["input"]
    sharpness = model.edge(_EDGE_HU).f50_per_mm / untouched.edge(_EDGE_HU).f50_per_mm
    others = [bias for name, bias in model.bias_hu.items() if name not in ("water", "soft tissue", "bone")]
    measured = [
        ("bias_hu", "Shift of water", abs(model.bias_hu["water"]), " HU"),
        ("bias_hu", "Shift of soft tissue", abs(model.bias_hu["soft tissue"]), " HU"),
        ("bone_bias_percent", "Shift of bone", 100 * abs(model.bias_hu["bone"]) / INSERTS_HU["bone"], "%"),
        ("other_bias_hu", "Largest shift of another tissue", max(map(abs, others)), " HU"),
        ("uniformity_hu", "Non-uniformity", model.uniformity_hu, " HU"),
        ("sharpness", f"Resolution at {_EDGE_HU} HU, of the input's", sharpness, "%"),
        ("detectability", "Detectability, of the input's", model.detectability_ratio.value, "%"),
        ("lesion", f"Contrast kept of a {LESION}", model.kept[LESION], "%"),
        ("small_lesion", f"Contrast kept of a {SMALL_LESION}", model.kept[SMALL_LESION], "%"),
        ("calcification", f"Contrast kept of a {CALCIFICATION}", model.kept[CALCIFICATION], "%"),
        ("invented", "Specks invented in 1,000 cm²", model.invented_specks, ""),
        (
            "invented",
            "Lesions invented in 1,000 cm²",
            model.invented_lesions,
            "",
        ),
    ]
    checks = []
    for name, title, value, unit in measured:
        scale = 100 if name in SHARES else 1
        limit = round(scale * getattr(thresholds, name), 9)
        checks.append(
            Check(
                name=name,
                title=title,
                value=scale * value,
                limit=limit,
                at_most=name not in SHARES,
                unit=unit,
            )
        )
    return checks
