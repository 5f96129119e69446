name: Stand-in for actions/download-artifact
description: Copies the matching folders from $ARTIFACT_STORE. As in the real action, a lone one is unpacked in place.
inputs:
  pattern: {description: A glob of names}
  path: {description: Where they go}
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.pattern }}
        TARGET: ${{ inputs.path }}
      run: |
        shopt -s nullglob
        found=("$ARTIFACT_STORE"/$PATTERN)
        [ ${#found[@]} != 0 ] || exit 0
        [ ${#found[@]} != 1 ] || found=("${found[0]}/.")
        mkdir -p "$TARGET"
        cp -r "${found[@]}" "$TARGET"
