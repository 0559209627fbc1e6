FROM python:3.12-slim

COPY . /source
RUN pip install --no-cache-dir /source && rm -r /source \
    && useradd --create-home --uid 10001 imageloop \
    && install -d -m 700 -o imageloop /data

USER imageloop
WORKDIR /data
ENV IMAGELOOP_HOME=/data
ENTRYPOINT ["imageloop"]
CMD ["worker"]
