#!/usr/bin/env bash
# Validates the manifests against a real Kubernetes API server on loopback, in a namespace at
# Pod Security's `restricted` level. It touches no other cluster, and runs no pod.
# Needs etcd, kube-apiserver, kubectl, openssl and python3 on PATH.
# Usage: kubeflow/check_manifests.sh [MANIFEST_DIRECTORY]
set -euo pipefail
manifests=${1:-$(dirname "$0")/manifests}
temporary_directory=$(mktemp -d)
trap 'kill -KILL $(jobs -p) 2>/dev/null; wait 2>/dev/null; rm -rf "$temporary_directory"' EXIT
cp -r "$manifests" "$temporary_directory/manifests"
cd "$temporary_directory"
echo password=unused > manifests/password.env

find_free_port() {
  python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}
etcd_url=http://127.0.0.1:$(find_free_port)
port=$(find_free_port)
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" > tokens.csv
openssl genrsa -out accounts.key 2048 2>/dev/null

etcd --data-dir etcd --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
  --listen-peer-urls "http://127.0.0.1:$(find_free_port)" > etcd.log 2>&1 &
kube-apiserver --etcd-servers "$etcd_url" --bind-address 127.0.0.1 --secure-port "$port" \
  --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir certificates \
  --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
  --service-account-issuer https://127.0.0.1 --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key > server.log 2>&1 &

touch kubeconfig
run_kubectl() {
  kubectl --kubeconfig kubeconfig --cache-dir cache --server "https://127.0.0.1:$port" \
    --token "$token" --certificate-authority certificates/apiserver.crt --namespace check "$@"
}
until run_kubectl get --raw /readyz > /dev/null 2>&1; do
  if ((SECONDS > 120)); then tail server.log && exit 1; fi
  sleep 1
done

run_kubectl create namespace check
# Only pods are rejected. A StatefulSet's template causes a warning, which counts as an error here.
run_kubectl label namespace check pod-security.kubernetes.io/{enforce,warn}=restricted
run_kubectl create serviceaccount default # normally created by a cluster's controllers
run_kubectl apply --warnings-as-errors --validate=strict --kustomize manifests
echo "Accepted at the restricted level by $(kube-apiserver --version)."
