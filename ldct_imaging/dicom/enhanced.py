"""One frame of an Enhanced CT file, seen as the classic CT image that it stands for."""

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import BaseTag, Tag

from ldct_imaging.dicom.image_type import MULTI_ENERGY_TERMS
from ldct_imaging.dicom.values import get_string

_PIXEL_DATA = Tag("PixelData")
_MULTI_FRAME_ONLY = {
    Tag(keyword)
    for keyword in (
        "SharedFunctionalGroupsSequence",
        "PerFrameFunctionalGroupsSequence",
        "NumberOfFrames",
        "DimensionOrganizationSequence",
        "DimensionOrganizationType",
        "DimensionIndexSequence",
        "ConcatenationUID",
        "ConcatenationFrameOffsetNumber",
        "InConcatenationNumber",
        "InConcatenationTotalNumber",
        "SOPInstanceUIDOfConcatenationSource",
        "RepresentativeFrameNumber",
        "AcquisitionContextSequence",
        "PixelPresentation",
        "VolumetricProperties",
        "VolumeBasedCalculationTechnique",
        "PresentationLUTShape",
    )
}
# Functional group -> the attributes that a classic image holds at its top level, under the same name.
_LIFTED = {
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelValueTransformationSequence": ("RescaleIntercept", "RescaleSlope", "RescaleType"),
    "FrameVOILUTSequence": ("WindowCenter", "WindowWidth"),
    "CTReconstructionSequence": ("ConvolutionKernel", "ReconstructionDiameter"),
    "CTXRayDetailsSequence": ("KVP", "FilterType", "FocalSpots"),
    "CTAcquisitionDetailsSequence": ("DataCollectionDiameter", "GantryDetectorTilt", "TableHeight"),
    "CTTableDynamicsSequence": ("SpiralPitchFactor",),
    "CTExposureSequence": ("CTDIvol",),
}
# Legacy Converted Enhanced CT keeps here the attributes of its classic sources that have no functional group.
_CONVERTED_SEQUENCES = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
)
_PROJECTION_TECHNIQUES = ("MAX_IP", "MIN_IP", "VOLUME_RENDER", "SURFACE_RENDER")
_UNINFORMATIVE_TERMS = ("", "AXIAL", "VOLUME", "NONE")


def classic_view(dataset: Dataset, frame_number: int) -> Dataset:
    """Return the header of frame `frame_number` (from 1) of `dataset`, with its elements still undecoded.

    Per-frame functional groups override shared ones, which override the top level. Converted attributes
    supply what the top level lacks.
    """
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    all_groups = [*shared_groups[:1], dataset.PerFrameFunctionalGroupsSequence[frame_number - 1]]

    def get_items(keyword: str) -> list[Dataset]:
        return [item for groups in all_groups for item in (groups.get(keyword) or [])[:1]]

    converted_items = [item for keyword in _CONVERTED_SEQUENCES for item in get_items(keyword)]
    elements: dict[BaseTag, DataElement | RawDataElement] = {}
    for item in (*converted_items, dataset):
        for tag in item.keys() - _MULTI_FRAME_ONLY:
            element = item.get_item(tag)
            if tag < _PIXEL_DATA and (tag not in elements or element.value):
                elements[tag] = element
    for group, keywords in _LIFTED.items():
        for item in get_items(group):
            elements |= {Tag(keyword): item.get_item(keyword) for keyword in keywords if keyword in item}
    view = Dataset(elements)
    for item in get_items("MultienergyCTCharacteristicsSequence"):
        view.MultienergyCTCharacteristicsSequence = [item]
    for item in get_items("FrameContentSequence"):
        if "FrameAcquisitionNumber" in item:
            view.add_new("AcquisitionNumber", "IS", item.FrameAcquisitionNumber)
    frame_type_items = get_items("CTImageFrameTypeSequence")
    view.add_new("ImageType", "CS", _get_image_type(dataset, frame_type_items, converted_items))
    view.add_new("InstanceNumber", "IS", frame_number)
    return view


def _get_image_type(
    dataset: Dataset, frame_type_items: list[Dataset], converted_items: list[Dataset]
) -> list[str]:
    """Return a frame's type in the classic order, where value 3 is AXIAL and value 4 the multi-energy type."""
    for item in reversed(converted_items):
        if image_type := get_string(item, "ImageType"):
            return image_type.split("\\")
    item = frame_type_items[-1] if frame_type_items else dataset
    terms = (get_string(item, "FrameType") or get_string(dataset, "ImageType")).split("\\")
    technique = get_string(item, "VolumeBasedCalculationTechnique")
    if technique in _PROJECTION_TECHNIQUES:
        terms.append(technique)
    later_terms = [term for term in terms[2:] if term not in _UNINFORMATIVE_TERMS]
    later_terms.sort(key=lambda term: term not in MULTI_ENERGY_TERMS)
    return [*terms[:2], "AXIAL", *later_terms]
