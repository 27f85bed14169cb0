<?xml version="1.0"?>
<!-- Fast DDS with room for images in shared memory. See docs/cameras.md.
     It names no network transport, and leaves those to Fast DDS's built-in ones. ROS_LOCALHOST_ONLY=1 switches
     only the built-in ones off, so any that is named here would stay open to the network. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="wam_robot" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>true</useBuiltinTransports>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <!-- A service drops its reply unless it discovers the caller within this time, which is 0.1 s by default. -->
  <data_writer profile_name="service">
    <qos>
      <reliability>
        <kind>RELIABLE</kind>
        <max_blocking_time><sec>5</sec><nanosec>0</nanosec></max_blocking_time>
      </reliability>
    </qos>
  </data_writer>
</profiles>
