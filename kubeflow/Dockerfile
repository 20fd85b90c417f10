# From the repository's root: docker build --file kubeflow/Dockerfile --tag IMAGE .
# Debian 13 has glibc 2.41; ml-metadata and TFDV 1.21 need 2.39.
# They have no wheels for Arm Linux, so the image is x86-64 wherever it is built.
FROM --platform=linux/amd64 debian:13.1-slim
RUN --mount=target=/src,rw cd /src && kubeflow/install.sh
# GKE mounts NVIDIA's driver and tools under /usr/local/nvidia. HOME and USER hold for any user id.
ENV PATH=/opt/venv/bin:/usr/local/nvidia/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HOME=/tmp \
    USER=augreg \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/augreg
CMD ["augreg", "--help"]
