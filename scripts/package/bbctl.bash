eval "$(bbctl completion bash 2>/dev/null)"
