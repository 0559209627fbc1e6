#!/bin/sh
# Start a run with Temporal's own command line, which reads TEMPORAL_ADDRESS, and print its result.
temporal workflow execute --type ImageLoop --task-queue imageloop --workflow-id sku-1043 \
    --input '{"prompt": "a red circle"}' --output json
