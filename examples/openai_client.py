"""A program written for OpenAI's images API. Only the base URL differs."""

import base64
import os
from pathlib import Path

from openai import OpenAI

url = os.environ.get("IMAGELOOP_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ.get("IMAGELOOP_API_TOKEN", "none"))
picture = client.images.generate(prompt="a red circle", extra_body={"max_rounds": 5}).data[0]
Path("openai.png").write_bytes(base64.b64decode(picture.b64_json))
print("accepted:", picture.accepted)
