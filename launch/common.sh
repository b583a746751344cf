# shellcheck shell=bash
# Shared by the launch scripts. With DRY_RUN=1, `run_command` prints its command and runs nothing.

# Huge pages avoid page faults in XLA's large temporary buffers. glibc reads this only at process start.
export GLIBC_TUNABLES=${GLIBC_TUNABLES-glibc.malloc.hugetlb=1}

quote_arguments() {
  local words
  printf -v words '%q ' "$@"
  echo "${words% }"
}

run_command() {
  if [[ ${DRY_RUN:-0} == 1 ]]; then quote_arguments "$@"; else exec "$@"; fi
}

# Prints the calling script's opening comment.
print_usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}
