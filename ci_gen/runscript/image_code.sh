# Fails the run if its image has another version of one of the project's source files.
# $ci_gen_expected holds the start of each file's SHA-256, followed by its name. An image need not have them all.
ci_gen_image_folder=$PWD
ci_gen_check_image_code() {
  local index file digest
  ci_gen_must_check_code || return 0
  for ((index = 0; index < ${#ci_gen_expected[@]}; index += 2)); do
    file=${ci_gen_expected[index + 1]}
    [[ -f $ci_gen_image_folder/$file ]] || continue
    digest=$(sha256sum <"$ci_gen_image_folder/$file")
    [[ $digest != "${ci_gen_expected[index]}"* ]] || continue
    : >"$ci_gen_record.other-code"
    ci_gen_fail "the image's $file differs from the code under test. Build the image from this commit," \
      "or give the cluster a shared volume and a workdir."
  done
}
