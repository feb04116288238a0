#!/usr/bin/env bash
# One episode of ten steps with nothing but curl: RLEXP_TOKEN=$(cat RUN/token) examples/simulator.sh http://HOST:PORT
set -euo pipefail
url=$1
post() { curl -sS --fail-with-body -H @<(echo "Authorization: Bearer $RLEXP_TOKEN") -d "$2" "$url/v1/$1"; echo; }

id="\"episode_id\": \"curl-$$-$RANDOM\""
post episodes "{$id}"
post actions "{\"steps\": [{$id, \"observation\": [0, 0, 0, 0]}]}"
for step in 1 2 3 4 5 6 7 8 9; do
    post actions "{\"steps\": [{$id, \"observation\": [0, 0, 0.0$step, 0], \"reward\": 1}]}"
done
post episodes/end "{$id, \"observation\": [0, 0, 0.3, 0], \"reward\": 1}"
