name: Stand-in for actions/upload-artifact
description: Keeps an artifact as a folder under $ARTIFACT_STORE. As in the real action, one bad name aborts it all.
inputs:
  name: {description: The artifact's name}
  path: {description: "A folder, whose content is kept, or files, one a line"}
  overwrite: {description: Not used}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        ARTIFACT: ${{ inputs.name }}
        PATHS: ${{ inputs.path }}
      run: |
        [ "$ARTIFACT" != "${LOST_ARTIFACT:-}" ] || exit 0
        while IFS= read -r path; do
          [ -e "$path" ] || continue
          if (cd "$(dirname "$path")" && find "${path##*/}" -type f | grep '[":<>|*?]'); then exit 1; fi
          [ -f "$path" ] || path=$path/.
          mkdir -p "$ARTIFACT_STORE/$ARTIFACT"
          cp -r "$path" "$ARTIFACT_STORE/$ARTIFACT"
        done <<<"$PATHS"
