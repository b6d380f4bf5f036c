#!/usr/bin/env bash
exec tools/guest "$@"
