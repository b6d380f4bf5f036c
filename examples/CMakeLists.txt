# cmake -S examples -B build -DCMAKE_PREFIX_PATH=DIR, after tools/install DIR.
cmake_minimum_required(VERSION 3.16)
project(linear_regression CXX)

find_package(Banyan 0.1 REQUIRED)
add_executable(linear_regression linear_regression.cc)
target_link_libraries(linear_regression PRIVATE Banyan::banyan)
