#!/bin/sh
# Start a run over HTTP, follow its events to the end, and fetch the picture.
set -e
url=${IMAGELOOP_URL:-http://127.0.0.1:8000}
call() { curl -sS --fail-with-body -H "Authorization: Bearer $IMAGELOOP_API_TOKEN" "$@"; }

call "$url/v1/runs" -H 'Content-Type: application/json' -d '{"id": "sku-1042", "prompt": "a red circle"}'
call "$url/v1/runs/sku-1042/events" --no-buffer
call "$url/v1/runs/sku-1042/image?best=true" -o sku-1042.png
