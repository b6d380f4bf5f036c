{
  global: banyan_*;
  local: *;
};
