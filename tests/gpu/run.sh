#!/usr/bin/env bash
exec tests/gpu/checks "$@"
