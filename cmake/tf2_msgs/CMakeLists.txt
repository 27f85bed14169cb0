# The ROS wheels on PyPI lack tf2_msgs, so this builds the one type that /tf carries.
# It has the same name and type hash as the system's.
cmake_minimum_required(VERSION 3.16)
project(tf2_msgs C CXX)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME} msg/TFMessage.msg DEPENDENCIES geometry_msgs)
include(../prune_missing_includes.cmake)
ament_package()
