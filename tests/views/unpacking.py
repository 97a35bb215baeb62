import base64
import json
import zlib

from sot_notebook.trace.format.decoding import decode


def unpack(parcel):
    """The run that a browser finds in a parcel."""
    return decode(json.loads(zlib.decompress(base64.b64decode(parcel["data"]))))
