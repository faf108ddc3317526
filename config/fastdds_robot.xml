<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's default shared-memory segment (512 kB) is smaller than one image, so it loses large messages.
     The launch file uses this profile unless you have your own. Give it to the sensor's driver too:
     export FASTRTPS_DEFAULT_PROFILES_FILE=PATH_OF_THIS_FILE
     With ROS_LOCALHOST_ONLY=1, give it fastdds_loopback.xml: on Humble this one stays on the network. -->
<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>large_shared_memory</transport_id>
        <type>SHM</type>
        <segment_size>33554432</segment_size>
      </transport_descriptor>
      <transport_descriptor>
        <transport_id>network</transport_id>
        <type>UDPv4</type>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="robot" is_default_profile="true">
      <rtps>
        <userTransports>
          <transport_id>large_shared_memory</transport_id>
          <transport_id>network</transport_id>
        </userTransports>
        <useBuiltinTransports>false</useBuiltinTransports>
      </rtps>
    </participant>
  </profiles>
</dds>
