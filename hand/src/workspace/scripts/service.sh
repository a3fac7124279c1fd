# shellcheck shell=bash
# Starts a service, and returns when it is ready.
run=$2 ready=$3 log=$TMPDIR/services/$1.log
mkdir -p "$TMPDIR/services"
bash -c "$run" >"$log" 2>&1 &
service=$!

give_up() {
  echo "$1 The end of $log:"
  tail -n 30 "$log"
  exit 1
}

until bash -c "$ready" >/dev/null 2>&1; do
  # A command that puts its server in the background and succeeds is fine.
  kill -0 "$service" 2>/dev/null || wait "$service" || give_up "It exited with code $?."
  [ "$SECONDS" -lt 120 ] || give_up 'It was not ready after two minutes.'
  sleep 0.1
done
