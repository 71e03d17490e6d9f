"""The attributes of a CT series that are kept with a scan, since what is derived from it needs them."""

PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
STUDY = ("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
OPTIONAL = ("IssuerOfPatientID", "StudyDescription")
FRAME = ("FrameOfReferenceUID", "PositionReferenceIndicator")
SCANNER = ("Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber", "KVP", "ConvolutionKernel")
"""By these a planning system picks its curve from HU to density."""
SERIES = ("SOPClassUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "PatientPosition")
KEPT = (*PATIENT, *STUDY, *OPTIONAL, *FRAME, *SCANNER, *SERIES)
