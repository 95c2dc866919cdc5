# A site. It publishes no port. docs/deployment.md has the steps.
services:
  site:
    image: fedct:cpu
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: cpu }
    command: [site, start]
    environment:
      HTTPS_PROXY:
      TZ:
    volumes:
      - "site:/var/lib/fedct"
      - "${DICOM_FOLDER:?Set it in .env}:/data:ro"
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  site:
