"""Identifies the format of an image file."""

import re
from pathlib import Path

SUFFIXES = {
    *(".apng", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png", ".tga", ".webp"),
    *(".j2c", ".j2k", ".jp2", ".jpc", ".jpf", ".jpx", ".pbm", ".pfm", ".pgm", ".pnm", ".ppm"),
}
TIFF_SUFFIXES = {".btf", ".tif", ".tiff"}

_HEADER_BYTES = 1 << 13  # a Netpbm header can hold long comments
# Regular expressions for the start of a file. They are strict enough not to match text files.
_SIGNATURES = {
    "DICOM": rb".{128}DICM\x02\0",  # first, since its preamble may be a TIFF header
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF.{4}WEBP",
    "Netpbm": rb"P[1-6f](?:(?:\s|#[^\r\n]*+)++\d++){2}\s",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "FITS": rb"SIMPLE  = +T",
    "HDF5": rb"\x89HDF\r\n\x1a\n",  # also NetCDF-4
    "NetCDF": rb"CDF[\x01\x02]",
    "64-bit data NetCDF": rb"CDF\x05",
    "AVIF": rb".{4}ftypavi[fs]",
    "HEIF": rb".{4}ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Photoshop": rb"8BPS\0",
    "QOI": rb"qoif\0",
    # TGA has no magic number, so this matches the valid values of its header's fields.
    "TGA": rb".(?:\0[\x02\x03\x0a\x0b]\0{4}.|\x01[\x01\x09].{4}[\x0f\x10\x18\x20])"
    rb".{4}(?!\0\0)..(?!\0\0)..[\x01\x08\x10\x18\x20]",
}
FIELD_FORMATS = ("FITS", "HDF5", "NetCDF")  # these hold physical values, not pixels
READABLE_FORMATS = (
    *("PNG", "JPEG", "TIFF", "BMP", "GIF", "WebP", "Netpbm", "JPEG 2000", "TGA"),
    *FIELD_FORMATS,
)

# Most raw files are TIFF containers whose first page is a preview.
_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".rw2", ".srw", ".x3f"),
)
# These identify the files without a signature: compressed or corrupt ones, and unreadable formats.
_SUFFIXES_BY_FORMAT = {
    "AVIF": (".avif",),
    "DICOM": (".dcm", ".dicom"),
    "FITS": (".fits", ".fit", ".fts", ".fz", ".fits.gz", ".fit.gz", ".fits.bz2"),
    "HDF5": (".h5", ".hdf5", ".he5", ".nc4"),
    "HDF4": (".hdf", ".h4"),
    "NetCDF": (".nc", ".nc.gz"),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG XL": (".jxl",),
    "NIfTI": (".nii", ".nii.gz"),
    "Radiance or ENVI": (".hdr",),
    **{
        name: (f".{name.lower()}",)
        for name in (
            *("CZI", "DDS", "DIB", "DM3", "DM4", "EXR", "ICO", "JXR", "LIF", "MRC", "ND2", "NRRD"),
            *("PAM", "PCX", "PSD", "RAS", "SGI", "XBM", "XCF", "XPM"),
        )
    },
}


def identify_format(path: Path) -> str | None:
    """Return the name of the image format of the file at `path`, or None if it is unknown."""
    name = path.name.lower()
    if name.endswith(_RAW_SUFFIXES):
        return "camera raw"
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    for image_format, signature in _SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            return image_format
    return next((key for key, ends in _SUFFIXES_BY_FORMAT.items() if name.endswith(ends)), None)
