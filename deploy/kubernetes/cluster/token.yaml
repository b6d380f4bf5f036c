# It is empty, so that no two clusters share a token. No pod starts until this has run:
#   kubectl -n banyan patch secret banyan-token -p "{\"stringData\": {\"token\": \"$(openssl rand -hex 32)\"}}"
apiVersion: v1
kind: Secret
metadata:
  name: banyan-token
