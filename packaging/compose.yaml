# IOCSYNC_API_KEY=… IOCSYNC_API__BASE_URL=… docker compose -f packaging/compose.yaml up
services:
  iocsync:
    build:
      context: ..
      dockerfile: packaging/Containerfile
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    environment:
      IOCSYNC_API_KEY: ${IOCSYNC_API_KEY:?}
      IOCSYNC_API__BASE_URL: ${IOCSYNC_API__BASE_URL:?}
      IOCSYNC_SOURCES__IOCS__TYPE: iocs
      IOCSYNC_SINKS__EVENTS__TYPE: file
      IOCSYNC_SINKS__EVENTS__PATH: /out/events.jsonl
      IOCSYNC_SINKS__EVENTS__ROTATE_SIZE: 100MB
      IOCSYNC_SINKS__LOOKUP__TYPE: blocklist
      IOCSYNC_SINKS__LOOKUP__FORMAT: csv
      IOCSYNC_SINKS__LOOKUP__PATH: /out/indicators.csv
    volumes:
      - state:/var/lib/iocsync
      - out:/out    # mount this in the SIEM's container too

volumes:
  state:
  out:
